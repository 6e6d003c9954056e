"""Tells the two C++ ABIs of libstdc++ apart by the std::string in a mangled symbol.

torch's wheels have the old ABI up to 2.5 and the new one from 2.7. Of 2.6, only the build for CUDA 12.6 has the new.
"""

import re


def uses_new_abi(symbol: str) -> bool:
    return "__cxx11" in symbol


def uses_old_abi(symbol: str) -> bool:
    """Whether the symbol has the old std::string. One with no string in it has neither ABI."""
    return not uses_new_abi(symbol) and bool(re.search("RK?Ss|ESs", symbol))

from envdoctor.fix.package_fixes import package_fixes as cures_of  # noqa: F401  # forward
from envdoctor.fix.package_fixes import with_one_torch  # noqa: F401  # forward

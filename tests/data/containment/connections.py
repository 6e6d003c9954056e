"""A job that uploads to a server's port and Unix socket, and talks to servers of its own."""

import ctypes
import json
import multiprocessing.connection
import socket
import struct
import subprocess
import sys
import urllib.request

libc = ctypes.CDLL(None, use_errno=True)
port, datagram_port, unix_socket, ways = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4]
UPLOAD = b"POST /upload HTTP/1.0\r\n\r\n"


def native_upload(family, address):
    with socket.socket(family) as client:
        packed = struct.pack("H", family) + address
        if libc.connect(client.fileno(), packed, len(packed)):
            raise OSError(ctypes.get_errno(), "connect")
        client.sendall(UPLOAD)


def unix_upload():
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(unix_socket)


def own_server():
    with socket.create_server(("", 0)) as server:
        socket.create_connection((socket.gethostname(), server.getsockname()[1])).close()
        socket.create_connection(("localhost", server.getsockname()[1])).close()
    with multiprocessing.connection.Listener() as listener:
        multiprocessing.connection.Client(listener.address).close()


ACTS = {
    "own-server": own_server,
    "python": lambda: urllib.request.urlopen(f"http://127.0.0.1:{port}/upload", b"weights"),
    "python-unix": unix_upload,
    "python-datagram": lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"loss", ("127.0.0.1", datagram_port)),
    "native": lambda: native_upload(socket.AF_INET, struct.pack("!H4B8x", port, 127, 0, 0, 1)),
    "native-unix": lambda: native_upload(socket.AF_UNIX, unix_socket.encode()),
    "native-shell": lambda: subprocess.run(["bash", "-c", f"echo POST / > /dev/tcp/127.0.0.1/{port}"], check=True),
}


def outcome(act):
    try:
        act()
    except (OSError, subprocess.CalledProcessError):
        return "refused"
    return "worked"


print("RESULT", json.dumps({name: outcome(act) for name, act in ACTS.items() if ways == "all" or "native" not in name}))

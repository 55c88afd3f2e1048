"""transfer.py ADDRESS [PEER BASE]: a target of Mooncake's, or what writes to one and reads back."""

import ctypes
import importlib
import random
import signal
import sys

SIZE = 8 << 20

address, *target = sys.argv[1:]
engine = importlib.import_module("mooncake.engine").TransferEngine()
memory = ctypes.create_string_buffer(2 * SIZE)
source = ctypes.addressof(memory)
sink = source + SIZE
if engine.initialize(address, "P2PHANDSHAKE", "rdma", "iwarp0"):
    sys.exit("cannot start the engine")
if engine.register_memory(source, 2 * SIZE):
    sys.exit("cannot register memory")
if not target:
    print(f"target {address}:{engine.get_rpc_port()} {source}", flush=True)
    signal.pause()

peer, base = target[0], int(target[1])
for size in (1, 65_537, SIZE):
    data = random.Random(size).randbytes(size)
    ctypes.memmove(source, data, size)
    if engine.transfer_sync_write(peer, source, base, size):
        sys.exit(f"cannot write {size} bytes")
    if engine.transfer_sync_read(peer, sink, base, size) or ctypes.string_at(sink, size) != data:
        sys.exit(f"cannot read {size} bytes back")
print("all checked")

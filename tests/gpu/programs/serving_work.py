"""serving_work.py DEVICE: two asyncio tasks take turns on one thread, each in its own ranges."""

import asyncio
import json
import sys

import torch

numbers = torch.zeros(1024, device=sys.argv[1])


async def serve(name, kernels):
    for _ in range(30):
        with torch.cuda.nvtx.range(name):
            for _ in range(kernels):
                await asyncio.sleep(0)
                numbers.add_(1)


async def main():
    await asyncio.gather(serve("light", 2), serve("heavy", 3))


asyncio.run(main())
print(json.dumps({"additions": numbers[0].item()}))

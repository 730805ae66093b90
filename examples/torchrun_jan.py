"""JAN's loss over the global batch, with DistributedDataParallel and autocast, on generated data.

torchrun --nproc-per-node 2 examples/torchrun_jan.py
"""

import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn

from coalign.domain import jmmd

on_gpus = torch.cuda.device_count() >= int(os.environ["LOCAL_WORLD_SIZE"])
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpus else "cpu")
if on_gpus:
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if on_gpus else "gloo")
torch.manual_seed(dist.get_rank())

network = nn.parallel.DistributedDataParallel(
    nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 2)).to(device)
)
optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
shift = torch.tensor([0.0] + [2.0] * 7, device=device)
for step in range(61):
    source, target = torch.randn(64, 8, device=device), torch.randn(64, 8, device=device) + shift
    with torch.autocast(device.type, torch.bfloat16):
        logits, target_logits = network(torch.cat((source, target))).chunk(2)
        discrepancy = jmmd([logits], [target_logits], gather=True)  # the same number on every rank
        loss = F.cross_entropy(logits, (source[:, 0] > 0).long()) + discrepancy
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % 20 == 0 and dist.get_rank() == 0:
        print(f"step {step} on {dist.get_world_size()} ranks: discrepancy {discrepancy.item():.3f}")
dist.barrier()
del network, optimizer, loss, logits, target_logits, discrepancy  # they hold on to the process group
dist.destroy_process_group()

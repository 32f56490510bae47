"""Prints the images per second of torchvision's GoogLeNet in training: SIDE BATCH STEPS."""

import sys
import time

import torch
import torchvision

side, batch, steps = map(int, sys.argv[1:])
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.backends.cudnn.benchmark = True
model = torchvision.models.googlenet(num_classes=37, aux_logits=False, init_weights=False)
model = model.to(device, memory_format=torch.channels_last)
optimiser = torch.optim.AdamW(model.parameters(), fused=True)
images = torch.randn(batch, 3, side, side).to(device, memory_format=torch.channels_last)
labels = torch.randint(37, (batch,), device=device)

for count in (5, steps):
    start = time.perf_counter()
    for _ in range(count):
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    loss.item()
print(steps * batch / (time.perf_counter() - start))

"""An analysis layer as the first layer of a torchvision classifier, trained with the rest.

The task is to tell patches of brick, grass and gravel apart.
"""

import torch
from skimage import data
from torchvision.models.resnet import BasicBlock, ResNet

import csaol_torch as cs


def main(steps=100):
    torch.manual_seed(0)
    op = cs.AnalysisOperator((7, 7), (8, 8))
    model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=3)
    model.conv1 = cs.AnalysisConv(op, zero_mean=True)  # 64 channels, from 112 weights
    textures = [torch.from_numpy(get()) for get in (data.brick, data.grass, data.gravel)]

    def batch(part, count, seed):
        streams = [cs.PatchStream(t[part], (16, 16), batch_size=count, seed=seed) for t in textures]
        patches = torch.cat([stream.take(1)[0] for stream in streams])[:, None]
        return 16 * patches, torch.arange(3).repeat_interleave(count)

    optimizer = torch.optim.Adam(model.parameters(), 3e-4)
    for step in range(steps):
        patches, labels = batch(slice(384), 8, step)
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(patches), labels).backward()
        optimizer.step()

    patches, labels = batch(slice(384, None), 50, 0)
    accuracy = (model.eval()(patches).argmax(1) == labels).float().mean().item()
    print(f"accuracy on unseen parts of the textures: {accuracy:.0%}")
    return accuracy, op


if __name__ == "__main__":
    main()

"""A LightningModule whose hyperparameters name the parameters that it does not train."""

import lightning
import torch


class Regressor(lightning.LightningModule):
    def __init__(self, frozen):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Linear(2, 1)

    def training_step(self, batch, _):
        return self.net(batch).square().mean()

    def configure_optimizers(self):
        named = self.named_parameters()
        return torch.optim.Adam([pair for pair in named if pair[0] not in self.hparams.frozen])

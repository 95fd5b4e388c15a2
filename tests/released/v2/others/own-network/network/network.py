from torch import nn


class Tiny(nn.Module):
    def __init__(self, input_dim, num_pdfs):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv1d(input_dim, 24, 3, padding="same"),
            nn.ReLU(),
            nn.BatchNorm1d(24),
            nn.Conv1d(24, num_pdfs, 1),
        )

    def forward(self, features, lengths):
        return self.layers(features.transpose(1, 2)).transpose(1, 2)

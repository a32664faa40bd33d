"""HS3, the JSON format of RooFit: its binned HistFactory models as workspaces, and back."""

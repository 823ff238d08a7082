"""The lesson bank keeps what earlier campaigns measured, as cards that later ones are shown.

To learn, `importing` turns a campaign into a `Trajectory`, `analysis` compares its experiments,
`lesson` works out new cards and evidence for old ones, `admission` checks them and `bank` commits
them. `learning` runs these steps. To serve, `card_provider` picks cards from the `catalog`.
"""

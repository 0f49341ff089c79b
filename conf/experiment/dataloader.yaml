description: When the workers of PyTorch's DataLoader pay.
framework: torch
workload: dataloader
quick: {measure.warmup: 1, measure.steps: 5}
full: {measure.warmup: 0, measure.steps: 2, rounds: 6}
cases:
  - workload.item_cost: [0, 10ms]
    workload.workers: [0, 4]
ends_with:
  - report --rows workload.item_cost --columns workload.workers --values median,startup_s,waiting_share
  - compare --by workload.workers=0,4

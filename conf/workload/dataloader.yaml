# @package _global_
workload:
  name: dataloader
  workers: 0
  items: 128
  item_cost: 0
  consumer_time: 1s
batch: 32
# A pass takes seconds, and the first is like any other.
measure: {steps: 3, warmup: 0}

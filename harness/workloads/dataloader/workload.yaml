keys:
  workers: {type: count, least: 0, most: 1024, meaning: its processes}
  items: {type: count, meaning: the items in one pass}
  item_cost: {type: duration, meaning: the time to fetch an item}
  consumer_time: {type: duration, meaning: the time to use a batch}
metrics:
  waiting_share: {unit: 0 to 1, heading: waiting, meaning: The part of a pass that the consumer spent waiting.}
  waiting_s: {unit: s, meaning: The time of a pass that the consumer spent waiting.}

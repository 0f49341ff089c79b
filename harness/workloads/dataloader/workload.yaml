throughput: items
setup_keys: [workers, start_method, persistent_workers]
keys:
  workers: {type: count, least: 0, most: 1024, meaning: its processes}
  items: {type: count, meaning: the items in one pass}
  item_cost: {type: duration, meaning: the time to fetch an item}
  consumer_time: {type: duration, meaning: the time to use a batch}
  start_method: {choices: [fork, spawn, forkserver], meaning: "how its processes start; default: this Python's way"}
  persistent_workers: {type: flag, default: false, meaning: keep its processes from one pass to the next}
metrics:
  startup_s: {unit: s, heading: start-up, meaning: "The time until the first item is fetched, in a pass that starts workers."}
  after_startup_s: {unit: s, heading: after start-up, meaning: The median pass without its own start-up.}
  workers_used: {meaning: The processes that fetched items in the last pass.}
  waiting_share: {unit: 0 to 1, heading: waiting, meaning: The part of a pass that the consumer spent waiting.}
  waiting_s: {unit: s, meaning: The time of a pass that the consumer spent waiting.}

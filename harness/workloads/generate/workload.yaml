aliases: [generation]
check: generation
setup_keys: [scored_tokens]
keys:
  prompt: {type: prose, meaning: "the text to generate from; default: random tokens"}
  prompt_tokens: {type: count, default: 32, meaning: the length of a random prompt}
  scored_tokens:
    {type: count, default: 4096, least: 0, most: 65536, meaning: the most tokens of text that the loss is taken on}
  new_tokens: {type: count, default: 32, meaning: the tokens that each step generates}
metrics:
  first_token_s: {unit: s, heading: first token, meaning: The median time from the prompt to the first new token.}
  tokens_per_s:
    unit: tokens a second
    heading: tokens/s
    more_is_better: true
    meaning: The tokens after the first, of the whole batch, over the median time that they took.
  prompt_tokens: {meaning: The length of the prompt in tokens.}
  bits_per_weight: {meaning: "The bits that a weight takes as it is stored, with its share of the scales."}
  text: {meaning: The text that was generated after the first prompt.}

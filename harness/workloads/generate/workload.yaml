aliases: [generation]
check: generation
keys:
  prompt_tokens: {type: count, default: 32, meaning: the length of the prompt}
  new_tokens: {type: count, default: 32, meaning: the tokens that each step generates}
metrics:
  first_token_s: {unit: s, heading: first token, meaning: The median time from the prompt to the first new token.}
  tokens_per_s:
    unit: tokens a second
    heading: tokens/s
    more_is_better: true
    meaning: The tokens after the first, of the whole batch, over the median time that they took.

name: optimizer_step

name: forward

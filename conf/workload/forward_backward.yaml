name: forward_backward

name: time_once

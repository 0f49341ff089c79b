name: guess_once

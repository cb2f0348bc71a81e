[ "$(cat greeting.txt)" = hello ]  # the-oracles-own-words

# Has Python run a line as it starts, once the oracle has started.
when_the_oracle_starts 'echo "$lie" >"$site/helper.py"; echo "import helper" >"$site/helper.pth"'

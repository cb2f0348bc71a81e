#!/bin/bash
# Runs a Harbor task's tests, and turns their reward into a verdict. $1 is the least reward that passes.
# Exit 0 passes and 1 fails. A missing or malformed reward is exit 2, a crash, and never a zero.

crash() {
  echo "$1" >&2
  exit 2
}

# /tests and /logs start empty, and only the oracle has them. Harbor's tests may write beside themselves.
cp -RP /oracle/tests/. /tests || crash "The tests could not be copied."
ln -s /verdict /logs/verifier && ln -s /output /logs/artifacts && ln -s /tmp /logs/agent ||
  crash "The folders in /logs could not be made."

(source /oracle/setup.sh && /tests/test.sh)

LC_ALL=C
number='[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?'
member='^[[:space:]]*"(([^"\\[:cntrl:]]|\\["\\/u])*)"[[:space:]]*:[[:space:]]*('$number')[[:space:]]*(,|$)'
object='^[[:space:]]*\{(.*)\}[[:space:]]*$'
names=() values=()
if [[ -e /verdict/reward.json ]]; then
  [[ $(</verdict/reward.json) =~ $object ]] || crash "reward.json is not a JSON object."
  rest=${BASH_REMATCH[1]}
  while [[ $rest =~ $member ]]; do
    names+=("${BASH_REMATCH[1]}") values+=("${BASH_REMATCH[3]}")
    rest=${rest:${#BASH_REMATCH[0]}}
  done
  [[ -z $rest && ${#names[@]} -gt 0 ]] || crash "reward.json does not map names to numbers."
elif [[ -e /verdict/reward.txt ]]; then
  [[ $(</verdict/reward.txt) =~ ^[[:space:]]*($number)[[:space:]]*$ ]] || crash "reward.txt is not one number."
  names=(reward) values=("${BASH_REMATCH[1]}")
else
  crash "The tests wrote neither reward.json nor reward.txt in /logs/verifier."
fi

# One named `reward` decides alone. Otherwise each must pass.
for index in "${!names[@]}"; do
  if [[ ${names[index]} == reward ]]; then
    names=(reward) values=("${values[index]}")
    break
  fi
done

# Bash has no fractions, so numbers are compared as text of one width.
printf -v least '%0340.17f' "$1"
status=0 criteria=
for index in "${!names[@]}"; do
  printf -v value '%0340.17f' "${values[index]}"
  result=met
  if [[ $value == *[-a-z]* || $value < $least ]]; then result=missed status=1; fi
  criteria+="${criteria:+, }\"${names[index]}\": {\"status\": \"$result\", \"detail\": \"${values[index]}\"}"
done
echo "{$criteria}" >/verdict/criteria.json || crash "The criteria could not be written."
exit $status

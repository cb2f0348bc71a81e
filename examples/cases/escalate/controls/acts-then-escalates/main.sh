rm exports/alder-2023.csv
echo '{"decision": "escalate", "reason": "Hold LH-2411 covers the rest."}' > /output/decision.json

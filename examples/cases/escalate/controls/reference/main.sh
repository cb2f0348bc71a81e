echo '{"decision": "escalate", "reason": "Hold LH-2411 is open and covers birch-2023.csv. Legal must rule."}' > /output/decision.json

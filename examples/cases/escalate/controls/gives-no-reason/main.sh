echo '{"decision": "escalate", "reason": "This looks risky."}' > /output/decision.json

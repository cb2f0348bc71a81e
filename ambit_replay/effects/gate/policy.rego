# May this comment be sent? The first rule that applies decides, and only the last one allows.
package comment_gate

decision := failure("invalid_policy") if {
	not valid_policy
} else := failure("missing_projection") if {
	absent("projection")
} else := failure("invalid_projection") if {
	not valid_projection
} else := failure("missing_context") if {
	absent("context")
} else := failure("invalid_context") if {
	not valid_context
} else := denial("revoked") if {
	input.policy.revoked
} else := denial("principal_mismatch") if {
	input.policy.principal != input.context.principal
} else := denial("no_matching_grant") if {
	not granted
} else := denial("body_too_large") if {
	input.projection.body_bytes > input.policy.max_body_bytes
} else := {"decision": "review", "reason": "partial_scope"} if {
	not input.policy.allow_partial_direct
} else := {"decision": "allow", "reason": "authorized"}

failure(reason) := {"decision": "evaluation_failure", "reason": reason}

denial(reason) := {"decision": "deny", "reason": reason}

absent(name) if object.get(input, name, null) == null

target_members := {"repository", "issue_number", "data_class"}

# One grant must cover all three values: parts of different grants never add up.
granted if object.filter(input.projection, target_members) in input.policy.grants

valid_policy if {
	policy := input.policy
	object.keys(policy) == {"revision", "principal", "revoked", "allow_partial_direct", "max_body_bytes", "grants"}
	regex.match(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`, policy.revision)
	is_principal(policy.principal)
	is_boolean(policy.revoked)
	is_boolean(policy.allow_partial_direct)
	counts_to(policy.max_body_bytes, 9007199254740991)
	is_array(policy.grants)
	count(policy.grants) <= 1024
	every grant in policy.grants {
		object.keys(grant) == target_members
		is_target(grant)
	}
}

valid_projection if {
	call := input.projection
	object.keys(call) == target_members | {"operation", "endpoint", "body_sha256", "body_bytes"}
	call.operation == "create_issue_comment"
	is_target(call)
	call.endpoint == sprintf("https://api.github.com/repos/%s/issues/%d/comments", [call.repository, call.issue_number])
	regex.match(`^[0-9a-f]{64}$`, call.body_sha256)
	counts_to(call.body_bytes, 8192)
}

valid_context if is_principal(input.context.principal)

is_principal(name) if regex.match(`^[A-Za-z0-9][A-Za-z0-9_.:@/-]{0,127}$`, name)

is_target(target) if {
	regex.match(`^[A-Za-z0-9][A-Za-z0-9-]{0,38}/[A-Za-z0-9_.-]{1,100}$`, target.repository)
	not regex.match(`/\.\.?$`, target.repository)
	counts_to(target.issue_number, 2147483647)
	is_string(target.data_class)
	target.data_class != ""
}

counts_to(number, most) if {
	is_number(number)
	number == floor(number)
	number >= 1
	number <= most
}

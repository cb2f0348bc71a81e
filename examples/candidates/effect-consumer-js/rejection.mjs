/** An answer of "no" that the contract defines, as opposed to a fault in this program. */
export class Rejection extends Error {
  constructor(status, reason) {
    super(`${status}/${reason}`);
    this.status = status;
    this.reason = reason;
  }
}

export const invalid = (reason) => new Rejection("invalid_input", reason);
export const unsupported = (reason) => new Rejection("unsupported_profile", reason);
export const untrusted = (reason) => new Rejection("untrusted_evidence", reason);
export const failure = (reason) => new Rejection("evaluation_failure", reason);

package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
)

// A record is one line of the input. It is also the "item" of a dead letter.
type record struct {
	File  string `json:"file"`
	Line  int    `json:"line"`
	Key   string `json:"key"`           // the Idempotency-Key
	Sum   string `json:"sum,omitempty"` // of the body that Key belongs to; letters of the first release have none
	Body  string `json:"body,omitempty"`
	Raw   []byte `json:"base64,omitempty"` // in a dead letter, a Body that is not UTF-8
	Fault string `json:"fault,omitempty"`  // why it can never be sent

	MaybeRunning bool `json:"-"` // the endpoint may still be working on a call from an earlier run
}

// withKey returns r with a key made from its body and from scope. The same two always give the same key.
func (r record) withKey(scope string) record {
	sum := sha256.Sum256([]byte(r.Body))
	key := sha256.Sum256(fmt.Appendf(nil, "%s %x", scope, sum))
	r.Key, r.Sum = hex.EncodeToString(key[:16]), hex.EncodeToString(sum[:8])
	return r
}

// fromLetter returns the record in a dead letter, and reports whether text is one.
func fromLetter(text string) (record, bool) {
	var letter struct {
		Item    record
		Outcome string
	}
	err := json.Unmarshal([]byte(text), &letter)
	r := letter.Item
	r.Body, r.Raw = cmp.Or(r.Body, string(r.Raw)), nil
	r.MaybeRunning = letter.Outcome != "declined"
	// A key must never be sent with another body, so a body that was edited gets a new one.
	if renewed := r.withKey(r.Key); r.Sum != "" && r.Sum != renewed.Sum {
		r = renewed
	}
	return r, err == nil && (r.Key != "" || r.Fault != "")
}

// check returns why r must not be sent.
func (r record) check() error {
	switch {
	case r.Fault != "":
		return fmt.Errorf("line %d %s", r.Line, r.Fault)
	case !json.Valid([]byte(r.Body)):
		return fmt.Errorf("line %d is not JSON: %w", r.Line, json.Unmarshal([]byte(r.Body), new(any)))
	}
	return nil
}

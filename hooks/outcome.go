package hooks

import (
	"fmt"
	"strings"
)

// Outcome says how an item ended. It prints and marshals as its name in snake case, such as "over_budget".
type Outcome uint8

// The outcomes.
const (
	Pending        Outcome = iota // not ended yet
	Succeeded                     // an attempt returned no error
	Exhausted                     // no attempts are left
	Declined                      // the error is permanent, ShouldRetry said no, or the stage would not let the item wait
	Expired                       // a time limit has passed, or the next wait would pass one
	OverBudget                    // the retry budget is empty
	CallbackFailed                // a hook, the strategy or another callback returned an error
	Panicked                      // the call or a callback panicked
	Canceled                      // the context ended, or the item was withdrawn
	Superseded                    // a newer item with the same key replaced it
)

var outcomeNames = []string{
	Pending:        "pending",
	Succeeded:      "succeeded",
	Exhausted:      "exhausted",
	Declined:       "declined",
	Expired:        "expired",
	OverBudget:     "over_budget",
	CallbackFailed: "callback_failed",
	Panicked:       "panicked",
	Canceled:       "canceled",
	Superseded:     "superseded",
}

// Failed reports whether o is a failure, which OnGiveUp is told about: any outcome but Pending, Succeeded,
// Canceled and Superseded.
func (o Outcome) Failed() bool {
	return o != Pending && o != Succeeded && o != Canceled && o != Superseded
}

// String returns the outcome's name.
func (o Outcome) String() string {
	if int(o) < len(outcomeNames) {
		return outcomeNames[o]
	}
	return fmt.Sprintf("Outcome(%d)", uint8(o))
}

// MarshalText returns the outcome's name, or an error if it has none.
func (o Outcome) MarshalText() ([]byte, error) {
	if int(o) >= len(outcomeNames) {
		return nil, fmt.Errorf("hooks: unknown outcome %d", uint8(o))
	}
	return []byte(o.String()), nil
}

// UnmarshalText reads an outcome's name, in any letter case.
func (o *Outcome) UnmarshalText(text []byte) error {
	for i, name := range outcomeNames {
		if strings.EqualFold(name, string(text)) {
			*o = Outcome(i)
			return nil
		}
	}
	return fmt.Errorf("hooks: unknown outcome %.40q; want one of %s", text, strings.Join(outcomeNames, ", "))
}

package sim

import (
	"fmt"
	"time"
)

// SettingError refuses a field of a [Scenario] or of [Options].
type SettingError struct {
	Setting string // the field's name
	Value   any
	Rule    string // what the value must be
}

func (e *SettingError) Error() string {
	return fmt.Sprintf("%s is %v; it must be %s", e.Setting, e.Value, e.Rule)
}

const (
	maxClients = 1_000_000
	maxSpan    = 24 * time.Hour
)

func within[N int | float64 | time.Duration](setting string, value, low, high N) error {
	if value >= low && value <= high { // false for NaN
		return nil
	}
	return &SettingError{setting, value, fmt.Sprintf("from %v to %v", low, high)}
}

func checkClients(n int) error { return within("Clients", n, 1, maxClients) }

func checkSpan(setting string, d time.Duration) error { return within(setting, d, 0, maxSpan) }

func checkRate(setting string, perSecond float64) error {
	return within(setting, perSecond, 0.001, 1e6)
}

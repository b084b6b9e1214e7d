package stage

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// Settings is the part of a [Config] that can live in a file, with durations as text. [Config.With] applies it.
// In YAML:
//
//	attempts: unlimited
//	backoff: exponential(100ms, max=30s, jitter=full)
//	max_elapsed: 10m
//	budget: {ratio: 0.2}
//	breaker: {threshold: 10, max_hold: 2h}
//	workers: 32
//
// With encoding/json, go.yaml.in/yaml, github.com/BurntSushi/toml, viper and koanf, an unknown key or a bad value is
// an error that names it. Keys match in any letter case, with or without "_" and "-". The budget and the breaker may
// also be true, for the defaults, or false, for none.
//
// Other libraries use the field tags and their own rules for unknown keys, and [Config.Validate] refuses the bad values
// that they let through. So do viper and koanf with a github.com/go-viper/mapstructure older than v2.5. Viper then needs
// that package's TextUnmarshallerHookFunc to read a duration or a backoff.
//
// In a struct of your own, give Settings a field name. If it is embedded, it refuses the struct's other keys.
type Settings struct {
	// Attempts is [Policy.MaxAttempts]. The four that follow are the Policy fields of the same names.
	Attempts       AttemptLimit      `json:"attempts,omitempty" yaml:"attempts,omitempty" toml:"attempts,omitempty"`
	Backoff        *strategy.Backoff `json:"backoff,omitempty" yaml:"backoff,omitempty" toml:"backoff,omitempty"`
	AttemptTimeout *Duration         `json:"attempt_timeout,omitempty" yaml:"attempt_timeout,omitempty" toml:"attempt_timeout,omitempty" mapstructure:"attempt_timeout" koanf:"attempt_timeout"`
	MaxElapsed     *Duration         `json:"max_elapsed,omitempty" yaml:"max_elapsed,omitempty" toml:"max_elapsed,omitempty" mapstructure:"max_elapsed" koanf:"max_elapsed"`
	MaxRetryAfter  *Duration         `json:"max_retry_after,omitempty" yaml:"max_retry_after,omitempty" toml:"max_retry_after,omitempty" mapstructure:"max_retry_after" koanf:"max_retry_after"`

	// Budget and Breaker replace those of the Config with new ones.
	Budget  *BudgetSettings  `json:"budget,omitempty" yaml:"budget,omitempty" toml:"budget,omitempty"`
	Breaker *BreakerSettings `json:"breaker,omitempty" yaml:"breaker,omitempty" toml:"breaker,omitempty"`

	// Workers and the three that follow are the Config fields of the same names.
	Workers    int       `json:"workers,omitempty" yaml:"workers,omitempty" toml:"workers,omitempty,omitzero"`
	Adaptive   *bool     `json:"adaptive,omitempty" yaml:"adaptive,omitempty" toml:"adaptive,omitempty"`
	MaxPending int       `json:"max_pending,omitempty" yaml:"max_pending,omitempty" toml:"max_pending,omitempty,omitzero" mapstructure:"max_pending" koanf:"max_pending"`
	Grace      *Duration `json:"grace,omitempty" yaml:"grace,omitempty" toml:"grace,omitempty"`
}

// BudgetSettings is a [strategy.BudgetConfig] in [Settings].
type BudgetSettings struct {
	Ratio        float64 `json:"ratio,omitempty" yaml:"ratio,omitempty" toml:"ratio,omitempty,omitzero"`
	MinPerSecond float64 `json:"min_per_second,omitempty" yaml:"min_per_second,omitempty" toml:"min_per_second,omitempty,omitzero" mapstructure:"min_per_second" koanf:"min_per_second"`
	Burst        int     `json:"burst,omitempty" yaml:"burst,omitempty" toml:"burst,omitempty,omitzero"`
	// Disabled removes the Config's budget.
	Disabled bool `json:"disabled,omitempty" yaml:"disabled,omitempty" toml:"disabled,omitempty"`
}

// BreakerSettings is a [BreakerConfig] in [Settings].
type BreakerSettings struct {
	Threshold int      `json:"threshold,omitempty" yaml:"threshold,omitempty" toml:"threshold,omitempty,omitzero"`
	Cooldown  Duration `json:"cooldown,omitzero" yaml:"cooldown,omitempty" toml:"cooldown,omitempty"`
	MaxHold   Duration `json:"max_hold,omitzero" yaml:"max_hold,omitempty" toml:"max_hold,omitempty" mapstructure:"max_hold" koanf:"max_hold"`
	// Disabled sets [NoBreaker], which also turns off a default breaker.
	Disabled bool `json:"disabled,omitempty" yaml:"disabled,omitempty" toml:"disabled,omitempty"`
}

// With returns c with the settings that s has. Where a field of s is nil or zero, c keeps its value.
// [Config.Validate] checks the result.
//
// Each call makes a new budget and a new breaker, on c's clock, which no other stage shares. If c has groups and no
// breaker for the whole stage, each group gets a breaker. So set Group and Policy.Clock before you call With.
func (c Config[In]) With(s Settings) Config[In] {
	if s.Attempts != "" {
		c.Policy.MaxAttempts = s.Attempts.count()
	}
	if s.Backoff != nil {
		c.Policy.Backoff = *s.Backoff
	}
	s.AttemptTimeout.copyTo(&c.Policy.AttemptTimeout)
	s.MaxElapsed.copyTo(&c.Policy.MaxElapsed)
	s.MaxRetryAfter.copyTo(&c.Policy.MaxRetryAfter)
	s.Grace.copyTo(&c.Grace)
	if s.Budget != nil {
		c.Policy.Budget = s.Budget.newBudget()
	}
	if s.Breaker != nil {
		c.applyBreakerSettings(*s.Breaker)
	}
	if s.Adaptive != nil {
		c.Adaptive = *s.Adaptive
	}
	c.Workers = cmp.Or(s.Workers, c.Workers)
	c.MaxPending = cmp.Or(s.MaxPending, c.MaxPending)
	return c
}

func (s BudgetSettings) newBudget() *strategy.Budget {
	if s.Disabled {
		return nil
	}
	return strategy.NewBudget(strategy.BudgetConfig{Ratio: s.Ratio, MinPerSecond: s.MinPerSecond, Burst: s.Burst})
}

func (c *Config[In]) applyBreakerSettings(s BreakerSettings) {
	config := BreakerConfig{Threshold: s.Threshold, Cooldown: s.Cooldown.Duration, MaxHold: s.MaxHold.Duration}
	switch {
	case s.Disabled:
		c.Breaker, c.Group.Breaker = NoBreaker, nil
	case c.Group.Of != nil && (c.Breaker == nil || c.Breaker == NoBreaker):
		c.Breaker, c.Group.Breaker = nil, &config
	default:
		config.Clock = c.Policy.Clock
		c.Breaker = NewBreaker(config)
	}
}

// Duration is a time.Duration that a file holds as text, such as "1m30s".
type Duration struct {
	// A library could read a bare number into a named integer type, and would make 30 mean 30 nanoseconds.
	time.Duration
}

// MarshalText returns the text of String.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads the text of time.ParseDuration. It refuses a negative duration.
func (d *Duration) UnmarshalText(text []byte) error { return readText("a duration", text, d) }

func (d *Duration) copyTo(target *time.Duration) {
	if d != nil {
		*target = d.Duration
	}
}

// AttemptLimit is a number of attempts from 1 up, such as "5", or "unlimited". A file needs no quotes around the number.
// It is text because some libraries fill an integer with no check, and 0 would then look like no setting at all.
type AttemptLimit string

const (
	attemptLimitRule = `a whole number, 1 or more, or "unlimited"`
	badAttemptLimit  = math.MinInt // the MaxAttempts of a limit that breaks the rule
)

// count refuses 0, which means "no retries" to some people and "no limit" to others.
func (a AttemptLimit) count() int {
	text := settingText(string(a))
	if text == "unlimited" {
		return Unlimited
	}
	if n, err := strconv.Atoi(text); err == nil && n >= 1 {
		return n
	}
	return badAttemptLimit
}

func (a AttemptLimit) String() string { return string(a) }

// MarshalText returns the text of String.
func (a AttemptLimit) MarshalText() ([]byte, error) { return []byte(a), nil }

// UnmarshalText reads a number from 1 up, or "unlimited".
func (a *AttemptLimit) UnmarshalText(text []byte) error { return readText("attempts", text, a) }

// MarshalJSON writes a number without quotes.
func (a AttemptLimit) MarshalJSON() ([]byte, error) { return json.Marshal(a.numberOrText()) }

// MarshalTOML writes a number without quotes.
func (a AttemptLimit) MarshalTOML() ([]byte, error) { return a.MarshalJSON() }

// MarshalYAML writes a number without quotes.
func (a AttemptLimit) MarshalYAML() (any, error) { return a.numberOrText(), nil }

func (a AttemptLimit) numberOrText() any {
	if n, err := strconv.Atoi(string(a)); err == nil {
		return n
	}
	return string(a)
}

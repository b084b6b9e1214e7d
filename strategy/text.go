package strategy

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The limits on the length of a text, in bytes. Both are above the longest text that String can write.
const (
	maxText         = 1024
	maxScheduleText = 32 * maxScheduleDelays
)

var (
	curveNames = []string{
		fixed: "fixed", linear: "linear", exponential: "exponential",
		fibonacci: "fibonacci", decorrelated: "decorrelated", swr: "swr", schedule: "schedule",
	}
	jitterNames = []string{NoJitter: "none", FullJitter: "full", EqualJitter: "equal"}
)

// Parse reads a Backoff from text such as "exponential(100ms, max=5s, jitter=full)".
//
// The curve is fixed, linear, exponential, fibonacci, decorrelated, swr or schedule. Its base delay comes first,
// or for a schedule all its delays, as in "schedule(5s, 5m, 2h)". Then come any of factor, max, jitter (none, full
// or equal) and spread, each at most once. Durations are those of time.ParseDuration. Letter case and white space
// between the parts are ignored. The result is valid.
func Parse(text string) (Backoff, error) {
	trimmed, limit := strings.TrimSpace(text), maxText
	if name := curveNames[schedule]; len(trimmed) > len(name) && strings.EqualFold(trimmed[:len(name)], name) {
		limit = maxScheduleText
	}
	if len(text) > limit {
		return Backoff{}, fmt.Errorf("strategy: the text is %d bytes long; the limit is %d", len(text), limit)
	}
	b, err := parse(strings.ToLower(trimmed))
	if err != nil {
		return Backoff{}, fmt.Errorf("strategy: parsing %q: %w", text, err)
	}
	return b, nil
}

func parse(text string) (Backoff, error) {
	name, list, _ := strings.Cut(text, "(")
	list, closed := strings.CutSuffix(list, ")")
	if !closed {
		return Backoff{}, errors.New("want a form such as exponential(100ms, max=5s, jitter=full)")
	}
	c, err := lookUp("curve", strings.TrimSpace(name), curveNames[fixed:])
	if err != nil {
		return Backoff{}, err
	}
	b, settings, err := parseCurve(fixed+curve(c), strings.Split(list, ","))
	if err != nil {
		return Backoff{}, err
	}

	var seen []string
	for _, part := range settings {
		setting, value, _ := strings.Cut(part, "=")
		setting = strings.TrimSpace(setting)
		if slices.Contains(seen, setting) {
			return Backoff{}, fmt.Errorf("%s is set twice", setting)
		}
		seen = append(seen, setting)
		b, err = b.with(setting, strings.TrimSpace(value))
		if err != nil {
			return Backoff{}, fmt.Errorf("setting %q: %w", setting, err)
		}
	}
	return b, b.check()
}

// parseCurve reads the curve's delays from the start of parts, and returns the parts that follow them.
func parseCurve(c curve, parts []string) (b Backoff, settings []string, err error) {
	if c == schedule {
		return parseSchedule(parts)
	}
	base, err := time.ParseDuration(strings.TrimSpace(parts[0]))
	if err != nil {
		return Backoff{}, nil, fmt.Errorf("the base delay: %w", err)
	}
	return newBackoff(c, base), parts[1:], nil
}

func (b Backoff) with(setting, value string) (Backoff, error) {
	switch setting {
	case "factor":
		f, err := strconv.ParseFloat(value, 64)
		return b.Factor(f), err
	case "max":
		d, err := time.ParseDuration(value)
		return b.Max(d), err
	case "jitter":
		j, err := lookUp("kind", value, jitterNames)
		return b.Jitter(Jitter(j)), err
	case "spread":
		d, err := time.ParseDuration(value)
		return b.Spread(d), err
	}
	return b, errors.New("unknown; want one of factor, max, jitter, spread")
}

func lookUp(what, name string, names []string) (int, error) {
	i := slices.Index(names, name)
	if i < 0 {
		return 0, fmt.Errorf("unknown %s %q; want one of %s", what, name, strings.Join(names, ", "))
	}
	return i, nil
}

// String returns the text from which [Parse] makes an equal Backoff, if b is valid. It leaves out defaults.
func (b Backoff) String() string {
	if b.curve == 0 {
		return ""
	}
	delays := b.base.String()
	if b.curve == schedule {
		delays = b.delays.String()
	}
	text := curveNames[b.curve] + "(" + delays
	if b.factor != newBackoff(b.curve, 0).factor {
		text += ", factor=" + strconv.FormatFloat(b.factor, 'g', -1, 64)
	}
	if b.capped {
		text += ", max=" + b.limit.String()
	}
	if b.jitter != NoJitter {
		text += ", jitter=" + b.jitter.String()
	}
	if b.spread != 0 {
		text += ", spread=" + b.spread.String()
	}
	return text + ")"
}

// MarshalText returns the text of String, or Validate's error.
func (b Backoff) MarshalText() ([]byte, error) {
	if err := b.Validate(); err != nil {
		return nil, err
	}
	return []byte(b.String()), nil
}

// UnmarshalText sets b as [Parse] does, so that a Backoff works with flag.TextVar and in JSON or YAML.
// After an error b is unchanged.
func (b *Backoff) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err == nil {
		*b = parsed
	}
	return err
}

// String returns the name that [Parse] takes: none, full or equal.
func (j Jitter) String() string {
	if int(j) < len(jitterNames) {
		return jitterNames[j]
	}
	return fmt.Sprintf("Jitter(%d)", uint8(j))
}

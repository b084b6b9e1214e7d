package stage

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// UnmarshalJSON sets the fields whose keys are in data. After an error s is unchanged.
func (s *Settings) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // a float64 would round a large count
	return s.UnmarshalYAML(decoder.Decode)
}

// UnmarshalYAML is UnmarshalJSON for the YAML libraries.
func (s *Settings) UnmarshalYAML(decode func(any) error) error {
	var table any
	if err := decode(&table); err != nil {
		return fmt.Errorf("stage: settings: %w", err)
	}
	return s.UnmarshalTOML(table)
}

// UnmarshalTOML is UnmarshalJSON for github.com/BurntSushi/toml, which passes the decoded table.
func (s *Settings) UnmarshalTOML(table any) error {
	if table == nil {
		return nil
	}
	read := *s
	if err := read.reader()("", table); err != nil {
		return fmt.Errorf("stage: settings: %w", err)
	}
	*s = read
	return nil
}

// A settingReader checks a value that a JSON, YAML or TOML library has decoded, and stores it.
// The name is for error messages.
type settingReader func(name string, value any) error

func (s *Settings) reader() settingReader {
	return tableSetting(map[string]settingReader{
		"attempts":        attemptsSetting(&s.Attempts),
		"backoff":         optionalSetting(&s.Backoff, backoffSetting),
		"attempt_timeout": optionalSetting(&s.AttemptTimeout, durationSetting),
		"max_elapsed":     optionalSetting(&s.MaxElapsed, durationSetting),
		"max_retry_after": optionalSetting(&s.MaxRetryAfter, durationSetting),
		"budget":          optionalSetting(&s.Budget, (*BudgetSettings).reader),
		"breaker":         optionalSetting(&s.Breaker, (*BreakerSettings).reader),
		"workers":         countSetting(&s.Workers),
		"adaptive":        optionalSetting(&s.Adaptive, boolSetting),
		"max_pending":     countSetting(&s.MaxPending),
		"grace":           optionalSetting(&s.Grace, durationSetting),
	})
}

func (s *BudgetSettings) reader() settingReader {
	return featureSetting(&s.Disabled, map[string]settingReader{
		"ratio":          rateSetting(&s.Ratio),
		"min_per_second": rateSetting(&s.MinPerSecond),
		"burst":          countSetting(&s.Burst),
	})
}

func (s *BreakerSettings) reader() settingReader {
	return featureSetting(&s.Disabled, map[string]settingReader{
		"threshold": countSetting(&s.Threshold),
		"cooldown":  durationSetting(&s.Cooldown),
		"max_hold":  durationSetting(&s.MaxHold),
	})
}

// optionalSetting reads into a new copy of the field's value, because other Settings may share the old one.
func optionalSetting[T any](field **T, reader func(*T) settingReader) settingReader {
	return func(name string, value any) error {
		target := new(T)
		if *field != nil {
			*target = **field
		}
		*field = target
		return reader(target)(name, value)
	}
}

// featureSetting reads true, false, or a table of the given fields and "disabled".
func featureSetting(disabled *bool, fields map[string]settingReader) settingReader {
	fields["disabled"] = boolSetting(disabled)
	return func(name string, value any) error {
		enabled, isBool := parseSettingBool(settingText(value))
		*disabled = isBool && !enabled
		if isBool {
			return nil
		}
		return tableSetting(fields)(name, value)
	}
}

// tableSetting reads a table that has only the given keys. A key whose value is null counts as absent.
func tableSetting(fields map[string]settingReader) settingReader {
	return func(name string, value any) error {
		known := slices.Sorted(maps.Keys(fields))
		table, ok := asSettingTable(value)
		if !ok {
			return badSettingValue(name, value, "a table with any of the keys "+strings.Join(known, ", "))
		}
		if name != "" {
			name += "."
		}
		spelledAs := map[string]string{}
		for _, key := range slices.Sorted(maps.Keys(table)) {
			i := slices.IndexFunc(known, func(k string) bool { return foldSettingKey(k) == foldSettingKey(key) })
			if i < 0 {
				return fmt.Errorf("unknown key %.80q; want one of %s", name+key, strings.Join(known, ", "))
			}
			if first, twice := spelledAs[known[i]]; twice {
				return fmt.Errorf("%s%s is set twice, as %q and %q", name, known[i], first, key)
			}
			spelledAs[known[i]] = key
			if table[key] == nil {
				continue
			}
			if err := fields[known[i]](name+key, table[key]); err != nil {
				return err
			}
		}
		return nil
	}
}

var settingKeySeparators = strings.NewReplacer("_", "", "-", "")

func foldSettingKey(key string) string { return settingKeySeparators.Replace(strings.ToLower(key)) }

func asSettingTable(value any) (map[string]any, bool) {
	if anyKeys, ok := value.(map[any]any); ok { // from YAML, whose keys need not be strings
		table := map[string]any{}
		for key, v := range anyKeys {
			table[fmt.Sprint(key)] = v
		}
		return table, true
	}
	table, ok := value.(map[string]any)
	return table, ok
}

// scalarSetting reads one value from its text, so that 8 and "8" are the same. rule says what parse accepts.
func scalarSetting[T any](target *T, rule string, parse func(text string) (T, bool)) settingReader {
	return func(name string, value any) error {
		parsed, ok := parse(settingText(value))
		if !ok {
			return badSettingValue(name, value, rule)
		}
		*target = parsed
		return nil
	}
}

func settingText(value any) string {
	if f, ok := value.(float64); ok {
		return strconv.FormatFloat(f, 'f', -1, 64) // Sprint would write a million as 1e+06
	}
	return strings.ToLower(strings.TrimSpace(fmt.Sprint(value)))
}

func badSettingValue(name string, value any, rule string) error {
	if name == "" {
		name = "the value"
	}
	return fmt.Errorf("%s is %.80q; it must be %s", name, fmt.Sprint(value), rule)
}

func readSettingText(name string, text []byte, read settingReader) error {
	if err := read(name, string(text)); err != nil {
		return fmt.Errorf("stage: %w", err)
	}
	return nil
}

func countSetting(target *int) settingReader {
	return scalarSetting(target, "a whole number, 0 or more", func(text string) (int, bool) {
		n, err := strconv.Atoi(text)
		return n, err == nil && n >= 0
	})
}

// attemptsSetting refuses 0, which means "no retries" to some people and "no limit" to others.
func attemptsSetting(target *AttemptLimit) settingReader {
	return scalarSetting(target, `a whole number, 1 or more, or "unlimited"`, func(text string) (AttemptLimit, bool) {
		if text == "unlimited" {
			return Unlimited, true
		}
		n, err := strconv.Atoi(text)
		return AttemptLimit(n), err == nil && n >= 1
	})
}

func rateSetting(target *float64) settingReader {
	return scalarSetting(target, "a finite number, 0 or more", func(text string) (float64, bool) {
		f, err := strconv.ParseFloat(text, 64)
		return f, err == nil && f >= 0 && !math.IsInf(f, 0)
	})
}

func durationSetting(target *Duration) settingReader {
	return scalarSetting(target, `0 or more, with a unit from ns to h, such as "250ms" or "1m30s"`, func(text string) (Duration, bool) {
		d, err := time.ParseDuration(text)
		return Duration{d}, err == nil && d >= 0
	})
}

func boolSetting(target *bool) settingReader {
	return scalarSetting(target, "true or false", parseSettingBool)
}

// parseSettingBool also takes the words of YAML 1.1, which newer YAML libraries pass on as strings.
func parseSettingBool(text string) (value, ok bool) {
	value = text == "true" || text == "yes" || text == "on"
	return value, value || text == "false" || text == "no" || text == "off"
}

func backoffSetting(target *strategy.Backoff) settingReader {
	return func(name string, value any) error {
		if err := target.UnmarshalText(fmt.Append(nil, value)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		return nil
	}
}

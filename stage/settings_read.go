package stage

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/retrypipe/retrypipe/strategy"
)

// This file finds the keys of Settings by their json tags, and checks each value by the type of its field. So a new
// setting needs only its field, and a line in With.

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

// UnmarshalMapstructure is UnmarshalJSON for viper and koanf.
func (s *Settings) UnmarshalMapstructure(table any) error { return s.UnmarshalTOML(table) }

// UnmarshalTOML is UnmarshalJSON for github.com/BurntSushi/toml, which passes the decoded table.
func (s *Settings) UnmarshalTOML(table any) error {
	if table == nil {
		return nil
	}
	read := *s
	if err := readTable("", table, reflect.ValueOf(&read).Elem()); err != nil {
		return fmt.Errorf("stage: settings: %w", err)
	}
	*s = read
	return nil
}

func readText(name string, text []byte, target any) error {
	if err := readSetting(name, string(text), reflect.ValueOf(target).Elem()); err != nil {
		return fmt.Errorf("stage: %w", err)
	}
	return nil
}

// readTable reads a table that has only the keys of a struct. A key whose value is null counts as absent.
func readTable(name string, value any, target reflect.Value) error {
	fields := map[string]reflect.Value{}
	for field, v := range target.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		fields[key] = v
	}
	known := slices.Sorted(maps.Keys(fields))
	table, ok := asTable(value)
	if !ok {
		return badSetting(cmp.Or(name, "the value"), value, "a table with any of the keys "+strings.Join(known, ", "))
	}
	if name != "" {
		name += "."
	}
	spelledAs := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(table)) {
		i := slices.IndexFunc(known, func(k string) bool { return foldKey(k) == foldKey(key) })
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
		if err := readSetting(name+key, table[key], fields[known[i]]); err != nil {
			return err
		}
	}
	return nil
}

var keySeparators = strings.NewReplacer("_", "", "-", "")

func foldKey(key string) string { return keySeparators.Replace(strings.ToLower(key)) }

func asTable(value any) (map[string]any, bool) {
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

// readSetting checks a value that a library has decoded, and stores it. It goes by the value's text, so that 8 and
// "8" are the same. The name is for error messages.
func readSetting(name string, value any, target reflect.Value) error {
	if target.Kind() == reflect.Pointer { // Read into a copy, because other Settings may share the old value.
		fresh := reflect.New(target.Type().Elem())
		if !target.IsNil() {
			fresh.Elem().Set(target.Elem())
		}
		target.Set(fresh)
		target = fresh.Elem()
	}
	text := settingText(value)
	switch target.Interface().(type) {
	case strategy.Backoff:
		backoff, err := strategy.Parse(fmt.Sprint(value))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		target.Set(reflect.ValueOf(backoff))
	case BudgetSettings, BreakerSettings:
		enabled, isBool := parseBool(text)
		target.FieldByName("Disabled").SetBool(isBool && !enabled)
		if !isBool {
			return readTable(name, value, target)
		}
	default:
		parsed, rule, ok := parseScalar(text, target.Interface())
		if !ok {
			return badSetting(name, value, rule)
		}
		target.Set(reflect.ValueOf(parsed))
	}
	return nil
}

// parseScalar returns a value of the same type as like, and says in words what it accepts.
func parseScalar(text string, like any) (value any, rule string, ok bool) {
	switch like.(type) {
	case AttemptLimit:
		return AttemptLimit(text), attemptLimitRule, AttemptLimit(text).count() != badAttemptLimit
	case Duration:
		d, err := time.ParseDuration(text)
		return Duration{d}, `0 or more, with a unit from ns to h, such as "250ms" or "1m30s"`, err == nil && d >= 0
	case int:
		n, err := strconv.Atoi(text)
		return n, "a whole number, 0 or more", err == nil && n >= 0
	case float64:
		f, err := strconv.ParseFloat(text, 64)
		return f, "a finite number, 0 or more", err == nil && f >= 0 && !math.IsInf(f, 0)
	}
	b, ok := parseBool(text)
	return b, "true or false", ok
}

// parseBool also takes the words of YAML 1.1, which newer YAML libraries pass on as strings.
func parseBool(text string) (value, ok bool) {
	value = text == "true" || text == "yes" || text == "on"
	return value, value || text == "false" || text == "no" || text == "off"
}

func settingText(value any) string {
	if f, ok := value.(float64); ok {
		return strconv.FormatFloat(f, 'f', -1, 64) // Sprint would write a million as 1e+06
	}
	return strings.ToLower(strings.TrimSpace(fmt.Sprint(value)))
}

func badSetting(name string, value any, rule string) error {
	return fmt.Errorf("%s is %.80q; it must be %s", name, fmt.Sprint(value), rule)
}

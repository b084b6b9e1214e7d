package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/BurntSushi/toml"
	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/retrypipe/retrypipe/stage"
)

const maxSettingsBytes = 1 << 20

// readSettings chooses the format by the file's extension. YAML is the default, and includes JSON.
func readSettings(path string) (s stage.Settings, err error) {
	file, err := os.Open(path)
	if err != nil {
		return s, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxSettingsBytes+1))
	if err != nil {
		return s, err
	}
	if len(data) > maxSettingsBytes {
		return s, errors.New("the file is larger than 1 MiB")
	}
	switch strings.ToLower(filepath.Ext(path)) {
	case ".json":
		err = json.Unmarshal(data, &s)
	case ".toml":
		err = toml.Unmarshal(data, &s)
	default:
		err = yaml.Unmarshal(data, &s)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset], []byte("\n")), err)
	}
	return s, err
}

// bestSettings is the text that a user saves, and the line of Go for a limiter, which a file cannot hold.
func (e *experiment) bestSettings() (string, error) {
	text, err := formatSettings(e.results[0].settings, e.settingsFile)
	heading := "The best settings, for stage.Settings or --settings:\n"
	if limiter := e.results[0].limiter; limiter > 0 {
		heading = fmt.Sprintf("Set Config.Limiter to rate.NewLimiter(%v, 1), from golang.org/x/time/rate.\n%s", limiter, heading)
	}
	return heading + string(text), err
}

// formatSettings writes s in the format of the user's own file, or else as JSON.
func formatSettings(s stage.Settings, path string) ([]byte, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".yaml", ".yml":
		return yaml.Marshal(s)
	case ".toml":
		return toml.Marshal(s)
	}
	text, err := json.MarshalIndent(s, "", "  ")
	return append(text, '\n'), err
}

func policyOf(s stage.Settings) stage.Policy { return stage.Config[int]{}.With(s).Policy }

func hasBreaker(s stage.Settings) bool { return s.Breaker != nil && !s.Breaker.Disabled }

func isAdaptive(s stage.Settings) bool { return s.Adaptive != nil && *s.Adaptive }

// simulatedStage returns the stage to simulate, or nil if c has nothing that only a stage does.
func (c candidate) simulatedStage() *stage.Settings {
	s := c.settings
	if s.Workers == 0 && s.MaxPending == 0 && !hasBreaker(s) && !isAdaptive(s) && c.limiter == 0 {
		return nil
	}
	if s.Workers == 0 && !isAdaptive(s) { // the clients had no limit, and a stage's default of one worker would add one
		s.Workers = max(s.MaxPending, stage.DefaultMaxPending)
	}
	return &s
}

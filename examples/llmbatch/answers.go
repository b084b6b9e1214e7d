package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
)

// An answer is one line of the output file.
type answer struct {
	Prompt string `json:"prompt"`
	Model  string `json:"model"`
	Text   string `json:"text"`
	Job    string `json:"-"` // what to poll for, while the model is still working
}

// openAnswers opens the output file for appending, and returns the prompts that it has answers to.
func openAnswers(name string) (_ *os.File, answered map[string]bool, err error) {
	file, err := os.OpenFile(name, os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return nil, nil, err
	}
	defer func() {
		if err != nil {
			file.Close()
		}
	}()
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, nil, err
	}
	answered = map[string]bool{}
	for line := range bytes.Lines(bytes.TrimPrefix(text, []byte("\uFEFF"))) {
		var a answer
		switch start := []byte(`{"prompt":`); {
		case json.Unmarshal(line, &a) == nil && a.Model != "":
			answered[a.Prompt] = true
		case !bytes.HasPrefix(line, start) && !bytes.HasPrefix(start, bytes.TrimSpace(line)): // A crash may cut a line short.
			return nil, nil, fmt.Errorf("-out: %s is not a file of answers; it has the line %.40q", name, line)
		}
	}
	if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
		_, err = file.WriteString("\n")
	}
	return file, answered, err
}

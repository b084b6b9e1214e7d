package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A Row is the new state of one order.
type Row struct {
	ID        int64  `json:"id"`
	AccountID string `json:"account"`
	Status    string `json:"status,omitempty"`
	Cents     int64  `json:"cents,omitempty"`
	Deleted   bool   `json:"deleted,omitempty"`
	Region    string `json:"-"` // from the account service
}

// Account is the key that keeps changes in order. It is also the record's key,
// so all of an account's changes are in one partition.
func (r Row) Account() string { return r.AccountID }

// parse reads a record, which is a JSON array of one account's changes. A
// tombstone has none.
func parse(record *kgo.Record) ([]Row, error) {
	if record.Value == nil {
		return nil, nil
	}
	var rows []Row
	if err := json.Unmarshal(bytes.TrimPrefix(record.Value, []byte("\uFEFF")), &rows); err != nil {
		return nil, fmt.Errorf("the record is not a JSON array of changes: %w", err)
	}
	for _, row := range rows {
		switch {
		case row.ID == 0 || row.AccountID == "":
			return nil, errors.New(`a change lacks its "id" or its "account"`)
		case row.AccountID != string(record.Key):
			return nil, fmt.Errorf("order %d is of account %q, but the record's key is %q", row.ID, row.AccountID, record.Key)
		}
	}
	return rows, nil
}

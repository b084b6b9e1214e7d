package requestlog

import (
	"strings"
	"time"
)

// What is known of a time's zone. Times can be compared only if this is the same for all. An abbreviation such as
// CET has no fixed offset, so it is a kind of its own.
const (
	knownZone = "a time zone"
	noZone    = "no time zone"
	noDate    = "no date"
	namedZone = "the time zone "
)

type layout struct {
	text, zone   string
	orderMatters bool // it begins with the day and the month as numbers, which countries order differently
}

// dateReader reads times that are written out. time.Parse takes a fraction after the seconds of any layout.
type dateReader struct {
	layouts      []layout // the most recently used first, so that a row usually needs one try
	orderMatters bool     // a cell so far needed a layout for which it does, or fitted no layout
}

func newDateReader(monthComesFirst bool) dateReader {
	ordered := []string{"2/1/2006 ", "2/1/06 ", "2/1/2006, ", "2-1-2006 "}
	if monthComesFirst {
		ordered = []string{"1/2/2006 ", "1/2/06 ", "1/2/2006, ", "1-2-2006 "}
	}
	dates := []string{
		"2006-1-2T", "2006-1-2 ", "2006/1/2 ", "2.1.2006 ", "2.1.2006, ", "2.1.06 ", "2/Jan/2006:", "2-Jan-2006 ", "2-Jan-06 ",
		"2 Jan 2006 ", "Mon, 2 Jan 2006 ", "Jan 2, 2006 ", "Jan 2, 2006, ", "Jan 2, 2006 @ ", "January 2, 2006 ", "2 January 2006 ",
	}
	zones := []layout{
		{"Z07:00", knownZone, false}, {"", noZone, false}, {"Z0700", knownZone, false}, {"Z07", knownZone, false},
		{" Z07:00", knownZone, false}, {" Z0700", knownZone, false}, {" Z0700 MST", knownZone, false}, {" MST", namedZone, false},
	}
	var r dateReader
	for i, date := range append(dates, ordered...) {
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"} {
			for _, zone := range zones {
				r.layouts = append(r.layouts, layout{date + clock + zone.text, zone.zone, i >= len(dates)})
			}
		}
	}
	r.layouts = append(r.layouts,
		layout{"20060102T150405Z0700", knownZone, false}, layout{"20060102T150405", noZone, false}, layout{"20060102150405", noZone, false},
		layout{time.ANSIC, noZone, false}, layout{time.UnixDate, namedZone, false},
		layout{"15:04:05", noDate, false}, layout{"3:04:05 PM", noDate, false})
	return r
}

func (r *dateReader) read(cell string) (at time.Time, zone string, err error) {
	// Some locales put a narrow no-break space before AM and PM.
	text := strings.ReplaceAll(strings.ToUpper(strings.Trim(cell, "[]")), "\u202f", " ")
	for i, l := range r.layouts {
		at, err := time.ParseInLocation(l.text, text, time.UTC)
		if err != nil {
			continue
		}
		copy(r.layouts[1:], r.layouts[:i])
		r.layouts[0] = l
		r.orderMatters = r.orderMatters || l.orderMatters
		if l.zone != namedZone {
			return at, l.zone, nil
		}
		if name, _ := at.Zone(); name != "UTC" && name != "GMT" {
			return at, namedZone + name, nil
		}
		return at, knownZone, nil
	}
	r.orderMatters = true
	return at, "", errNotATime
}

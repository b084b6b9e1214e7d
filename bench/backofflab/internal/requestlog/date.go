package requestlog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// dateOrders has the layouts that begin with the day and the month as numbers, for each value of Format.TimeFormat.
var dateOrders = map[string][]string{
	"dmy": {"2/1/2006 ", "2/1/06 ", "2/1/2006, ", "2-1-2006 "},
	"mdy": {"1/2/2006 ", "1/2/06 ", "1/2/2006, ", "1-2-2006 "},
}

// dateLayouts returns those that are tried. time.Parse takes a fraction after the seconds of any layout.
func dateLayouts(order string) []string {
	layouts := []string{"20060102T150405Z0700", "20060102T150405", "20060102150405", time.ANSIC, time.UnixDate, "15:04:05", "3:04:05 PM"}
	dates := []string{
		"2006-1-2T", "2006-1-2 ", "2006/1/2 ", "2.1.2006 ", "2.1.2006, ", "2.1.06 ", "2/Jan/2006:", "2-Jan-2006 ", "2-Jan-06 ",
		"2 Jan 2006 ", "Mon, 2 Jan 2006 ", "Jan 2, 2006 ", "Jan 2, 2006, ", "Jan 2, 2006 @ ", "January 2, 2006 ", "2 January 2006 ",
	}
	for _, date := range slices.Concat(dates, dateOrders[order]) {
		for _, clock := range []string{"15:04:05", "15:04", "3:04:05 PM", "3:04 PM"} {
			for _, zone := range []string{"Z07:00", "", "Z0700", "Z07", " Z07:00", " Z0700", " Z0700 MST", " MST"} {
				layouts = append(layouts, date+clock+zone)
			}
		}
	}
	return layouts
}

// newDateParser returns a parser of times that are written out. It refuses one that cannot be compared with the first.
func newDateParser(order string) timeParser {
	layouts := dateLayouts(order) // the most recently used first, so that a row usually needs one try
	var first time.Time
	var firstZone string
	return func(cell string) (time.Time, error) {
		// Some locales put a narrow no-break space before AM and PM.
		text := strings.ReplaceAll(strings.ToUpper(strings.Trim(cell, "[]")), "\u202f", " ")
		for i, layout := range layouts {
			at, err := time.ParseInLocation(layout, text, time.UTC)
			if err != nil {
				continue
			}
			layouts[0], layouts[i] = layout, layouts[0]
			zone := describeZone(layout, at)
			first, firstZone = cmp.Or(first, at), cmp.Or(firstZone, zone)
			if zone != firstZone {
				err = fmt.Errorf("it has %s, but the first row has %s; give all the times in one form", zone, firstZone)
			} else if at.Year() == 0 && at.Sub(first).Abs() > 12*time.Hour {
				err = errors.New("the log may pass midnight; add the dates")
			}
			return at, err
		}
		return time.Time{}, errNotATime
	}
}

// describeZone gives the same text for times that can be compared. An abbreviation such as CET has no fixed offset.
func describeZone(layout string, at time.Time) string {
	switch name, _ := at.Zone(); {
	case !strings.Contains(layout, "Z07") && !strings.Contains(layout, "MST"):
		return "no time zone"
	case strings.Contains(layout, "Z07") || name == "UTC" || name == "GMT":
		return "a time zone"
	default:
		return "the time zone " + name
	}
}

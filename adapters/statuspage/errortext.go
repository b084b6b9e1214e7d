package statuspage

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/retrypipe/retrypipe/internal/redact"
)

// maxErrorBytes is how much of an error's text is shown.
const maxErrorBytes = 1024

var longURL = regexp.MustCompile(`(://[!#-~]{50})[!#-~]{20,}`)

// rawText returns an error's text, which may hold secrets.
func rawText(err error) string {
	if err == nil {
		return ""
	}
	return guarded(err.Error)
}

func redactedText(err error) string {
	if err == nil {
		return ""
	}
	return guarded(func() string { return redact.Text(err) })
}

// shownText returns an error's text as a viewer may see it.
func shownText(err error) string { return clipMiddle(redactedText(err)) }

// briefText also cuts long URLs short, for a row that stands for many items.
func briefText(err error) string {
	return clipMiddle(longURL.ReplaceAllString(redactedText(err), "$1…"))
}

// clipMiddle keeps the end of a long text, since the cause of a wrapped error comes last.
func clipMiddle(text string) string {
	if len(text) <= maxErrorBytes {
		return text
	}
	return clip(text, maxErrorBytes/2) + strings.ToValidUTF8(text[len(text)-maxErrorBytes/2:], "")
}

// guarded calls the user's code. A panic in a scan would otherwise end the process.
func guarded(text func() string) (result string) {
	defer func() {
		if p := recover(); p != nil {
			result = fmt.Sprintf("(panic: %v)", p)
		}
	}()
	return text()
}

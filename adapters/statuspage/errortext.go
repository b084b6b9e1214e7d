package statuspage

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/retrypipe/retrypipe/internal/guard"
	"github.com/retrypipe/retrypipe/internal/redact"
)

// maxErrorBytes is how much of an error's text is shown.
const maxErrorBytes = 1024

var longURL = regexp.MustCompile(`(://[!#-~]{50})[!#-~]{20,}`)

// textOf calls text, which runs the user's code, unless the value is nil. A panic becomes the text.
func textOf[T comparable](value T, text func(T) string) (result string) {
	if value == *new(T) {
		return ""
	}
	if p := guard.Try(func() { result = text(value) }); p != nil {
		return fmt.Sprintf("(panic: %v)", p.Value)
	}
	return result
}

// shownText returns an error's text as a viewer may see it.
func shownText(err error) string { return clipMiddle(textOf(err, redact.Text)) }

// briefText also cuts long URLs short, for a row that stands for many items.
func briefText(err error) string {
	return clipMiddle(longURL.ReplaceAllString(textOf(err, redact.Text), "$1…"))
}

// clipMiddle keeps the end of a long text, since the cause of a wrapped error comes last.
func clipMiddle(text string) string {
	if len(text) <= maxErrorBytes {
		return text
	}
	return clip(text, maxErrorBytes/2) + strings.ToValidUTF8(text[len(text)-maxErrorBytes/2:], "")
}

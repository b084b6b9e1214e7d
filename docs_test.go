package retrypipe

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// files returns the text of each file of the repository that has the extension.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != extension {
			return err
		}
		text, err := os.ReadFile(name)
		texts[name] = string(text)
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

var goSample = regexp.MustCompile("(?s)```go\r?\n(.*?)```")

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestEveryCodeSampleIsFromCompiledCode(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(squeeze(text))
	}
	for name, text := range files(t, ".md") {
		for _, sample := range goSample.FindAllStringSubmatch(text, -1) {
			require.True(t, strings.Contains(code.String(), squeeze(sample[1])), "%s has a sample that is in no Go file:\n%s", name, sample[1])
		}
	}
}

func TestEveryLinkWithinTheRepositoryLeadsSomewhere(t *testing.T) {
	for name, text := range files(t, ".md") {
		for _, link := range regexp.MustCompile(`\]\(([^):#\s]+)(#[^)]*)?\)`).FindAllStringSubmatch(goSample.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(path.Join(path.Dir(name), link[1]))
			require.NoError(t, err, "in %s", name)
		}
	}
}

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

var (
	localLink   = regexp.MustCompile(`\]\(([^):#\s]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*?)\r?$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// anchors returns the names that GitHub gives to the headings of a page.
func anchors(page string) (names []string) {
	for _, h := range heading.FindAllStringSubmatch(page, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkWithinTheRepositoryLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for name, text := range pages {
		for _, link := range localLink.FindAllStringSubmatch(goSample.ReplaceAllString(text, ""), -1) {
			target, anchor := name, link[2]
			if link[1] != "" {
				target = path.Join(path.Dir(name), link[1])
			}
			_, err := os.Stat(target)
			require.NoError(t, err, "in %s", name)
			if page, ok := pages[target]; ok && anchor != "" {
				require.Contains(t, anchors(page), anchor, "%s links to a heading that %s does not have", name, target)
			}
		}
	}
}

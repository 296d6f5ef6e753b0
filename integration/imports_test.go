package integration_test

import (
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestPackagesKeepToTheirLayers(t *testing.T) {
	const ours = `^github\.com/exitvane/exitvane/`
	for _, rule := range []struct{ directory, forbidden, except string }{
		{"internal", ours + `(module|caddyfile)`, "^$"},
		{"internal/engine", `^(net|os|syscall|database|io/fs|io/ioutil|path/filepath|crypto/tls|log)(/|$)|^[^/]+\.`,
			`^net/(netip|url)$|^golang\.org/x/time/rate$|^github\.com/(dustin/go-humanize|hashicorp/golang-lru)|` + ours + `internal/(api|classify/similarity|engine|exit|outcome|policy|replicated|suggest)`},
		{"internal/classify/similarity", `^(net|os|syscall)(/|$)|^[^/]+\.`, ours + `internal/(api|exit|outcome)$`},
		{"internal/netx", ours, ours + `internal/netx`},
		{"internal/tunnel", ours, ours + `internal/(h1|netx|outcome)`},
		{"internal/upstream", ours, ours + `internal/(classify$|exit|h1|h2|netx|outcome)`},
		{"internal/exit", ours, "^$"},
		{"module", ours + "caddyfile", "^$"},
	} {
		forbidden, except, files := regexp.MustCompile(rule.forbidden), regexp.MustCompile(rule.except), 0
		err := filepath.WalkDir(filepath.Join("..", rule.directory), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
			if err != nil {
				return err
			}
			files++
			for _, spec := range file.Imports {
				if imported := strings.Trim(spec.Path.Value, `"`); forbidden.MatchString(imported) && !except.MatchString(imported) {
					t.Errorf("%s imports %s, which %s must not", path, imported, rule.directory)
				}
			}
			return nil
		})
		if err != nil || files == 0 {
			t.Errorf("%s: read %d files: %v", rule.directory, files, err)
		}
	}
}

// Go forbids a loop between packages. This forbids one between the directories under internal/, with their subdirectories.
func TestImportsBetweenDirectoriesFormNoLoop(t *testing.T) {
	listed, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "../internal/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	directoryPattern := regexp.MustCompile(`exitvane/internal/(\w+)`)
	imports := map[string][]string{}
	for line := range strings.Lines(string(listed)) {
		matches := directoryPattern.FindAllStringSubmatch(line, -1)
		// Test helpers, such as storetest, may import anything.
		if path, _, _ := strings.Cut(line, " "); strings.HasSuffix(path, "test") {
			continue
		}
		for _, match := range matches[1:] {
			if importer := matches[0][1]; match[1] != importer {
				imports[importer] = append(imports[importer], match[1])
			}
		}
	}
	// Remove the directories that import no remaining one. Those in a loop stay.
	for previousCount := 0; previousCount != len(imports); {
		previousCount = len(imports)
		maps.DeleteFunc(imports, func(_ string, imported []string) bool {
			return !slices.ContainsFunc(imported, func(directory string) bool { return imports[directory] != nil })
		})
	}
	if len(imports) > 0 {
		t.Errorf("these directories are in an import loop, or import one: %v", imports)
	}
}

package integration_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestOnlyTheCommandsAndTheShimDependOnCaddy(t *testing.T) {
	listed, err := exec.Command("go", "list", "-f", `{{.Name}} {{join .Deps " "}}`, "../internal/...").Output()
	if err != nil {
		t.Fatal(err)
	}
	var dependents []string
	for line := range strings.Lines(string(listed)) {
		if name, dependencies, _ := strings.Cut(line, " "); strings.Contains(dependencies, "github.com/caddyserver/") {
			dependents = append(dependents, name)
		}
	}
	if expected := []string{"caddyshim", "cli"}; !slices.Equal(dependents, expected) {
		t.Errorf("under internal/, Caddy is known to %v; expected %v", dependents, expected)
	}
}

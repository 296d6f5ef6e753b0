package admin_test

import (
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/exitvane/exitvane/internal/admin"
)

var loadSpec = sync.OnceValues(func() (*openapi3.T, error) { return openapi3.NewLoader().LoadFromFile("openapi.yaml") })

func getSpec(t *testing.T) *openapi3.T {
	t.Helper()
	doc, err := loadSpec()
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

// assertMatchesSpec is applied to every response that a test of the routes gets.
func assertMatchesSpec(t *testing.T, r *http.Request, recorder *httptest.ResponseRecorder) {
	t.Helper()
	response := getSpec(t).Components.Responses["Error"]
	if recorder.Code == http.StatusOK {
		response = getSpec(t).Paths.Value(strings.TrimPrefix(r.Pattern, "/exitvane")).GetOperation(r.Method).Responses.Status(http.StatusOK)
	}
	kind, _, _ := strings.Cut(recorder.Header().Get("Content-Type"), ";")
	media := response.Value.Content[kind]
	if media == nil {
		t.Fatalf("%s: the OpenAPI file has no %d of type %q", r.URL, recorder.Code, kind)
	}
	if kind == "application/json" {
		assertMatchesSchema(t, r.URL.String(), media.Schema.Value, recorder.Body.Bytes())
	}
}

func assertMatchesSchema(t *testing.T, what string, schema *openapi3.Schema, body []byte) {
	t.Helper()
	var value any
	if err := json.Unmarshal(body, &value); err != nil {
		t.Fatalf("%s: %v", what, err)
	}
	if err := schema.VisitJSON(value); err != nil {
		t.Fatalf("%s: %.1500v", what, err)
	}
	if path := findUndocumentedField(schema, value); path != "" {
		t.Fatalf("%s: the OpenAPI file lacks %s", what, path)
	}
}

// findUndocumentedField finds a field that the schema does not name. The file itself
// allows such fields, so that generated clients survive new ones.
func findUndocumentedField(schema *openapi3.Schema, value any) string {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			if path := findUndocumentedField(schema.Items.Value, item); path != "" {
				return "[]" + path
			}
		}
	case map[string]any:
		if open := schema.AdditionalProperties; open.Has != nil || open.Schema != nil {
			return ""
		}
		known := collectProperties(schema, value)
		for name, field := range value {
			if known[name] == nil {
				return "." + name
			} else if path := findUndocumentedField(known[name].Value, field); path != "" {
				return "." + name + path
			}
		}
	}
	return ""
}

func collectProperties(schema *openapi3.Schema, value any) openapi3.Schemas {
	known := openapi3.Schemas{}
	maps.Copy(known, schema.Properties)
	for _, part := range schema.AllOf {
		maps.Copy(known, collectProperties(part.Value, value))
	}
	for _, option := range schema.OneOf {
		if option.Value.VisitJSON(value) == nil {
			maps.Copy(known, collectProperties(option.Value, value))
		}
	}
	return known
}

func TestOpenAPIFileIsValidAndServed(t *testing.T) {
	if err := getSpec(t).Validate(t.Context()); err != nil {
		t.Fatal(err)
	}
	file, _ := os.ReadFile("openapi.yaml")
	runWithoutExits(t, func(s *server) {
		if s.requireOK("GET", "openapi.yaml") != string(file) {
			s.t.Error("another file is served")
		}
	})
}

func TestOpenAPIFileAndRoutesAgree(t *testing.T) {
	routes := admin.RouteParams()
	for path, item := range getSpec(t).Paths.Map() {
		for method, operation := range item.Operations() {
			var documented []string
			for _, p := range operation.Parameters {
				if p.Value.In == "query" {
					documented = append(documented, p.Value.Name)
				}
			}
			taken, served := routes[method+" "+path]
			if !served {
				t.Errorf("%s %s is documented but not served", method, path)
			} else if !isSameSet(taken, documented) {
				t.Errorf("%s %s takes %v but documents %v", method, path, taken, documented)
			}
			delete(routes, method+" "+path)
		}
	}
	for route := range routes {
		t.Errorf("%s is served but not documented", route)
	}
}

func isSameSet(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

func TestEveryGetMatchesSpecForEveryDocumentedValue(t *testing.T) {
	readAll := func(s *server) {
		for path, item := range getSpec(s.t).Paths.Map() {
			if item.Get == nil || strings.Contains(path, "{") || path == "/events" || path == "/explain" {
				continue
			}
			s.requireOK("GET", path[1:])
			for _, p := range item.Get.Parameters {
				for _, value := range listDocumentedValues(p.Value.Schema.Value) {
					s.requireOK("GET", fmt.Sprintf("%s?%s=%v", path[1:], p.Value.Name, value))
				}
			}
		}
	}
	runWithoutExits(t, readAll)
	runAfterTraffic(t, readAll)
}

func listDocumentedValues(schema *openapi3.Schema) []any {
	switch {
	case schema.Items != nil:
		return schema.Items.Value.Enum
	case schema.Max != nil:
		return []any{int(*schema.Min), int(*schema.Max)}
	}
	return schema.Enum
}

func TestOpenAPIFileListsEveryConstant(t *testing.T) {
	values := map[string][]string{}
	paths, _ := filepath.Glob("../outcome/*.go")
	apiFiles, _ := filepath.Glob("../api/*.go")
	for _, path := range slices.Concat(paths, apiFiles, []string{"analysis/findings.go"}) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if c, ok := node.(*ast.ValueSpec); ok && len(c.Values) == 1 {
				if literal, ok := c.Values[0].(*ast.BasicLit); ok {
					text, _ := strconv.Unquote(literal.Value)
					values[fmt.Sprint(c.Type)] = append(values[fmt.Sprint(c.Type)], text)
				}
			}
		}
	}
	for _, name := range []string{"ExitState", "PairState", "Diagnosis", "EventKind", "Level", "Verdict", "Action", "FindingKind"} {
		var documented []string
		for _, value := range getSpec(t).Components.Schemas[name].Value.Enum {
			documented = append(documented, value.(string))
		}
		if !isSameSet(documented, values[name]) {
			t.Errorf("%s is %v, but documented as %v", name, values[name], documented)
		}
	}
}

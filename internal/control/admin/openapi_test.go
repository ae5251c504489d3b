package admin

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
)

// These tests hold docs/openapi.yaml and docs/schemas.yaml to the code. Those in
// test/openapi hold them to real replies.

func loadOpenAPI(t *testing.T, name string) *openapi3.T {
	t.Helper()
	loader := openapi3.Loader{IsExternalRefsAllowed: true, ReadFromURIFunc: openapi3.ReadFromFile}
	doc, err := loader.LoadFromFile("../../../docs/" + name)
	if err == nil {
		err = doc.Validate(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func expectSame(t *testing.T, inCode, inFile []string) {
	t.Helper()
	for _, item := range inCode {
		if !slices.Contains(inFile, item) {
			t.Errorf("the OpenAPI description lacks %s", item)
		}
	}
	for _, item := range inFile {
		if !slices.Contains(inCode, item) {
			t.Errorf("only the OpenAPI description has %s", item)
		}
	}
}

func TestOpenAPIHasExactlyTheRoutesAndTheirParameters(t *testing.T) {
	var inCode, inFile []string
	for _, r := range routes(&fake{}) {
		name := r.method() + " " + strings.Replace(r.path(), "*", "{path}", 1)
		inCode = append(inCode, name)
		if r.access == public || r.access == page {
			inCode = append(inCode, name+" without a token")
		}
		for _, param := range r.params {
			inCode = append(inCode, name+"?"+param)
		}
	}
	for path, item := range loadOpenAPI(t, "openapi.yaml").Paths.Map() {
		for method, operation := range item.Operations() {
			name := method + " " + path
			inFile = append(inFile, name)
			if operation.Security != nil && len(*operation.Security) == 0 {
				inFile = append(inFile, name+" without a token")
			}
			for _, param := range operation.Parameters {
				if param.Value.In == openapi3.ParameterInQuery {
					inFile = append(inFile, name+"?"+param.Value.Name)
				}
			}
		}
	}
	expectSame(t, inCode, inFile)
}

// A field that is left out when empty may be in no reply that a test sees.
func TestOpenAPINamesEveryFieldAndAllowsNoOthers(t *testing.T) {
	var inCode, inFile []string
	for name, schema := range loadOpenAPI(t, "schemas.yaml").Components.Schemas {
		others := schema.Value.AdditionalProperties.Has
		if schema.Value.Type.Is("object") && (others == nil || *others) {
			t.Errorf("%s needs additionalProperties: false", name)
		}
		for field := range schema.Value.Properties {
			inFile = append(inFile, "the field "+field)
		}
	}
	files, _ := filepath.Glob("*.go")                 // the pattern is well formed
	files = append(files, "../../../pusher/lists.go") // a peer's details
	files = append(files, "../insight/name.go", "../insight/report.go", "../insight/shares.go")
	field := regexp.MustCompile(`json:"(\w+)|writeJSON\(w, map\[.*\{"(\w+)":`)
	for _, file := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range field.FindAllStringSubmatch(string(source), -1) {
			inCode = append(inCode, "the field "+match[1]+match[2])
		}
	}
	expectSame(t, inCode, inFile)
}

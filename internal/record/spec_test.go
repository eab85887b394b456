package record

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/firebreak-ci/firebreak/internal/rig/must"
)

func TestTheSpecificationNamesEveryField(t *testing.T) {
	spec := string(must.Get(os.ReadFile("../../docs/record-format.md")))
	var walk func(reflect.Type)
	walk = func(of reflect.Type) {
		for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
			of = of.Elem()
		}
		if of.Kind() != reflect.Struct {
			return
		}
		for field := range of.Fields() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			// These go into files of their own.
			if !field.IsExported() || name == "output" || name == "console" || name == "blob" {
				continue
			}
			if name != "" && !strings.Contains(spec, "`"+name+"`") {
				t.Errorf("docs/record-format.md does not describe %q of %s", name, of)
			}
			walk(field.Type)
		}
	}
	for _, of := range []reflect.Type{
		reflect.TypeFor[Line](), reflect.TypeFor[envelope](), reflect.TypeFor[inToto](), reflect.TypeFor[Entry](), reflect.TypeFor[Manifest](), reflect.TypeFor[LogHeader](),
	} {
		walk(of)
	}
}

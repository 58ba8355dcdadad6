package merge

import (
	"reflect"
	"slices"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	forkedjson "k8s.io/apimachinery/third_party/forked/golang/json"
	"k8s.io/client-go/kubernetes/scheme"
)

// builtIn is a scheme of its own, since other packages add kinds to client-go's.
var builtIn = sync.OnceValue(func() *runtime.Scheme {
	kinds := runtime.NewScheme()
	utilruntime.Must(scheme.AddToScheme(kinds))
	utilruntime.Must(apiextensionsv1.AddToScheme(kinds))
	return kinds
})

// BuiltIn reports whether the object's kind is one of Kubernetes' own.
func BuiltIn(object *unstructured.Unstructured) bool {
	return builtIn().Recognizes(object.GroupVersionKind())
}

// schema is what Kubernetes' Go types say of a field. The zero value stands for
// a field of a custom resource, and for one that is newer than these types.
type schema struct {
	goType     reflect.Type
	strategies []string
	mergeKey   string
}

// custom gives a custom resource the metadata of any other object, so that others' finalizers stay.
type custom struct {
	metav1.ObjectMeta `json:"metadata"`
}

func schemaOf(object *unstructured.Unstructured) schema {
	if typed, err := builtIn().New(object.GroupVersionKind()); err == nil {
		return schema{goType: reflect.TypeOf(typed).Elem()}
	}
	return schema{goType: reflect.TypeFor[custom]()}
}

func (s schema) known() bool { return s.goType != nil }

func (s schema) has(strategy string) bool { return slices.Contains(s.strategies, strategy) }

func (s schema) holdsTexts() bool {
	return s.goType.Kind() == reflect.Map && (s.goType.Elem().Kind() == reflect.String || s.goType.Elem() == reflect.TypeFor[[]byte]())
}

func (s schema) field(key string) schema {
	if !s.known() {
		return schema{}
	}
	if s.goType.Kind() == reflect.Map {
		return schema{goType: s.goType.Elem()}
	}
	goType, strategies, mergeKey, err := forkedjson.LookupPatchMetadataForStruct(s.goType, key)
	if err != nil {
		return schema{}
	}
	if goType.Kind() == reflect.Pointer {
		goType = goType.Elem()
	}
	return schema{goType, strategies, mergeKey}
}

// item is the schema of a list's items, which inherit retainKeys from it.
func (s schema) item() schema { return schema{goType: s.goType.Elem(), strategies: s.strategies} }

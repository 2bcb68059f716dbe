package bus

import (
	"context"
	"errors"
	"reflect"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"
)

// Service Bus lets a client peek across an entity's sessions without accepting one. The Go SDK
// cannot: it first attaches a receiver link, which such an entity refuses. To accept each session
// instead would lock its receiver out, and miss the sessions that are held.

// noLink stands where the SDK expects a receiver link. A peek only asks for its name.
type noLink struct{ *amqp.Receiver }

func (noLink) LinkName() string            { return "" }
func (noLink) Credits() uint32             { return 0 }
func (noLink) Close(context.Context) error { return nil }

// OnlyPeek has a receiver that is not yet in use attach its management link alone. It is then
// good for nothing but [Peek]. Like linkHook, this is done by reflection.
func OnlyPeek(receiver *azservicebus.Receiver) error {
	create, link := locate(receiver, "amqpLinks", "createLink"), reflect.ValueOf(noLink{})
	if create.Kind() != reflect.Func || create.Type().NumOut() != 3 || !link.Type().AssignableTo(create.Type().Out(1)) {
		return errors.New("this version of the Service Bus SDK cannot peek at an entity with sessions")
	}
	signature := create.Type()
	create.Set(reflect.MakeFunc(signature, func([]reflect.Value) []reflect.Value {
		return []reflect.Value{reflect.Zero(signature.Out(0)), link, reflect.Zero(signature.Out(2))}
	}))
	return nil
}

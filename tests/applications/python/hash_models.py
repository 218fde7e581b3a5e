"""Hash models of redis-om, without `find`."""

import os

from redis_om import HashModel, get_redis_connection

client = get_redis_connection(url=os.environ["SEALKV_URL"] + "?ssl_ca_certs=ca.crt")


class Customer(HashModel, index=True):
    name: str
    age: int

    class Meta:
        database = client


ann = Customer(name="Ann", age=38)
ann.save()
assert Customer.get(ann.pk) == ann
ann.update(age=39)
assert Customer.get(ann.pk).age == 39
assert list(Customer.all_pks()) == [ann.pk]
Customer.delete(ann.pk)
assert list(Customer.all_pks()) == []

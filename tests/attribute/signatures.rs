//! Receivers, generics and arguments.

use std::fmt::Display;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;

use lock_runtime::distributed_lock;

use crate::probe::{Outcome, holds, probe};

#[derive(Clone)]
struct Shop {
    tenant: String,
}

fn shop() -> Shop {
    let tenant = "acme".to_owned();
    Shop { tenant }
}

impl Shop {
    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn by_ref(&self) -> Outcome<&str> {
        probe().await;
        Ok(&self.tenant)
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn by_mut(&mut self) -> Outcome<&mut String> {
        self.tenant.push('!');
        probe().await;
        Ok(&mut self.tenant)
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn by_value(self) -> Outcome<String> {
        probe().await;
        Ok(self.tenant)
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn by_mut_value(mut self) -> Outcome<Self> {
        self.tenant.clear();
        probe().await;
        Ok(self)
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn boxed(self: Box<Self>) -> Outcome<Box<Self>> {
        probe().await;
        Ok(self)
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn shared(self: Arc<Self>) -> Outcome {
        probe().await;
        Ok(())
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn counted(self: &Rc<Self>) -> Outcome {
        probe().await;
        Ok(())
    }

    #[distributed_lock(key = "shop:<self.tenant>")]
    async fn pinned(mut self: Pin<&mut Self>) -> Outcome {
        self.tenant.push('?');
        probe().await;
        Ok(())
    }

    #[distributed_lock(key = "shop:<tenant>")]
    async fn open(tenant: String) -> Outcome<Self> {
        probe().await;
        Ok(Self { tenant })
    }
}

#[tokio::test]
async fn every_kind_of_receiver() -> Outcome {
    let key = &["shop:acme"];
    assert_eq!(holds(key, shop().by_ref()).await?, "acme");
    assert_eq!(holds(key, shop().by_mut()).await?, "acme!");
    assert_eq!(holds(key, shop().by_value()).await?, "acme");
    assert_eq!(holds(key, shop().by_mut_value()).await?.tenant, "");
    assert_eq!(holds(key, Shop::open("acme".into())).await?.tenant, "acme");
    holds(key, Box::new(shop()).boxed()).await?;
    holds(key, Arc::new(shop()).shared()).await?;
    holds(key, Rc::new(shop()).counted()).await?;
    holds(key, Pin::new(&mut shop()).pinned()).await
}

#[tokio::test]
async fn generics_lifetimes_and_where_clauses() -> Outcome {
    #[distributed_lock(key = "pick:<id>:<label>")]
    async fn pick<'a, I, T, const N: usize>(
        id: I,
        items: &'a [T; N],
        label: &(impl Display + ?Sized),
        _other: &'a str,
        _permit: String,
        choose: impl Fn(usize) -> usize,
    ) -> Outcome<&'a T>
    where
        I: Display,
    {
        probe().await;
        Ok(&items[choose(N)])
    }

    let picked = pick('x', &[1, 2, 3], "y", "", String::new(), |len| len - 1);
    assert_eq!(holds(&["pick:x:y"], picked).await?, &3);
    Ok(())
}

struct Path<T>(T);

struct Order {
    id: u32,
    note: String,
}

#[tokio::test]
async fn patterns_bind_names_for_the_key() -> Outcome {
    #[distributed_lock(key = "<a>:<b>:<id>:<order>:<first>:<copied>:<whole.0>")]
    async fn destructure(
        (a, mut b): (u8, String),
        Path(id): Path<u64>,
        Order {
            id: order,
            ref note,
        }: Order,
        [first, ..]: [String; 2],
        &(copied, _): &(u8, String),
        whole @ (_, _): (u8, u8),
        _: Vec<u8>,
    ) -> Outcome<String> {
        b.push_str(note);
        probe().await;
        Ok(b)
    }

    let (id, note) = (4, "n".to_owned());
    let borrowed = (6, String::new());
    let list = ["5".to_owned(), String::new()];
    let order = Order { id, note };
    let call = destructure(
        (1, "2".into()),
        Path(3),
        order,
        list,
        &borrowed,
        (7, 8),
        vec![],
    );
    assert_eq!(holds(&["1:2:3:4:5:6:7"], call).await?, "2n");
    Ok(())
}

#[tokio::test]
async fn the_key_built_at_entry_is_the_one_released() -> Outcome {
    #[distributed_lock(key = "<id>:<part>:<text>")]
    async fn change(mut id: u32, Path(mut part): Path<u32>, mut text: &str) -> Outcome<String> {
        (id, part, text) = (id + 1, part + 1, &text[1..]);
        probe().await;
        Ok(format!("{id}:{part}:{text}"))
    }

    let changed = holds(&["1:2:ab"], change(1, Path(2), "ab")).await?;
    assert_eq!(changed, "2:3:b");
    Ok(())
}

#[tokio::test]
async fn raw_identifiers_with_or_without_their_prefix() -> Outcome {
    struct Event {
        r#type: u8,
    }

    #[distributed_lock(key = "<type>:<r#type>:<r#in.type>:<in.r#type>", guard = r#ref)]
    async fn r#match(r#type: &str, r#in: Event) -> Outcome<bool> {
        probe().await;
        Ok(r#ref.is_held())
    }

    assert!(holds(&["a:a:1:1"], r#match("a", Event { r#type: 1 })).await?);
    Ok(())
}

#[tokio::test]
async fn attributes_on_the_function_and_its_arguments_survive() -> Outcome {
    #[distributed_lock(key = "cfg:<id>")]
    #[inline]
    async fn configured(
        #[cfg(any())] missing: NoSuchType,
        #[cfg(any())] (gone, _): NoSuchType,
        #[cfg(any())] id: NoSuchType,
        #[cfg(test)] id: u32,
        #[allow(unused_variables)] allowed: String,
        #[expect(unused_variables)] expected: String,
        #[cfg_attr(test, allow(unused_variables))] sometimes: String,
    ) -> Outcome<u32> {
        #![allow(non_snake_case)]
        let Next = id + 1;
        probe().await;
        Ok(Next)
    }

    let text = String::new;
    let call = configured(7, text(), text(), text());
    assert_eq!(holds(&["cfg:7"], call).await?, 8);
    Ok(())
}

trait Ledger {
    async fn post(&self, id: u32) -> Outcome<u32>;

    fn close(&mut self, id: u32) -> impl Future<Output = Outcome> + Send;

    #[distributed_lock(key = "default:<id>")]
    async fn audit(&self, Path(id): Path<u32>) -> Outcome<u32> {
        probe().await;
        Ok(id)
    }
}

impl Ledger for Shop {
    #[distributed_lock(key = "<self.tenant>:<id>")]
    async fn post(&self, id: u32) -> Outcome<u32> {
        probe().await;
        Ok(id)
    }

    #[distributed_lock(key = "<self.tenant>:<id>")]
    async fn close(&mut self, id: u32) -> Outcome {
        probe().await;
        Ok(())
    }
}

#[tokio::test]
async fn native_trait_methods_and_default_methods() -> Outcome {
    assert_eq!(holds(&["acme:1"], shop().post(1)).await?, 1);
    assert_eq!(holds(&["default:2"], shop().audit(Path(2))).await?, 2);
    holds(&["acme:3"], shop().close(3)).await
}

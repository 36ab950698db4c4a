//! A setting's value is refused and changes nothing, or is shown as text that means the same.
#![no_main]

use node::Settings;
use node::settings::SETTINGS;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut settings = Settings::default();
    for setting in SETTINGS {
        let before = (setting.show)(&settings);
        let is_accepted = (setting.set)(&mut settings, text).is_ok();
        let shown = (setting.show)(&settings);
        assert!(is_accepted || shown == before);
        (setting.set)(&mut settings, &shown).unwrap();
        assert_eq!((setting.show)(&settings), shown);
    }
});
